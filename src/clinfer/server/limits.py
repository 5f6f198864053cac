"""What the server takes at most. Those of schemas are in `llm/chat/asking.py`."""

BODY_BYTES = 8 * 2**20
BODY_SECONDS = 60  # to send one
REQUESTS = 256  # running or waiting
REPLIES = 1024  # likewise, for each model
REPLIES_OF_REQUEST = 128  # its prompts times its n
CHOICES = 16
TEXTS_TO_EMBED = 2048
STOPS, STOP_LENGTH = 64, 256
BIASES = 1024
