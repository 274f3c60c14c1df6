"""Many calls on one gRPC stream. Callers, routers and agents all use this code.

A gRPC message is expensive in Python and a repeated field is cheap, so each message carries whatever
frames became ready during the previous write.
"""

SEND = "/agentreach.v1.Reach/Send"
ATTACH = "/agentreach.v1.Reach/Attach"
DELIVER = "/agentreach.v1.Agent/Deliver"

# Both sides send this metadata if they know credit and slices.
FRAMING = ("reach-framing", "1")
INSTANCE_KEY = "reach-instance"
SECRET_KEY = "reach-secret"
# In a router's answer to Attach: the addresses of all routers.
ROUTERS_KEY = "reach-routers"
# How the endpoint of an attached agent begins.
ATTACHED = "attached://"

# A call sends no further chunk while this many bytes of its earlier ones are unread.
WINDOW = 256 * 1024
# What a chunk counts beyond its payload, so that empty chunks are not free.
CHUNK_OVERHEAD = 64
# Unwritten bytes beyond which a stream takes on no more work.
MAX_BACKLOG = 64 * 1024 * 1024
# The least by which a payload must grow for its sender to count as getting on.
STEP_BYTES = 16 * 1024

# What the default deadline becomes at the first chunk or progress report.
EXTENDED_DEADLINE_SECONDS = 3600.0
