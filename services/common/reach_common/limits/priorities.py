"""How scarce capacity is shared among priorities: by weight, so that none starves."""

LOW, NORMAL, HIGH = range(3)
WEIGHTS = (1, 4, 16)
