"""For `make lint`: the TypeScript package's types are current, and it passes strict tsc and its linter."""

import sys

from tests.typescript import node

if __name__ == "__main__":
    try:
        node.install_tools()
        print(node.run("npm", "run", "--silent", "check"), end="")
    except AssertionError as failure:
        sys.exit(
            f"{failure}\nIn clients/typescript, `npm run types` renews the types, and `npm run format` the layout."
        )
