"""Tokens, chat templates and replies."""
