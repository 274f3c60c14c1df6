async def test_output_is_utf_8_in_any_locale(cli):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    policy = "capabilities: {refund: {description: 退款}}".encode()
    assert "退款" in await cli.ok("apply", "-f", "-", stdin=policy, **locale)
