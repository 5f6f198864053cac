"""Conversations: messages and tools on their way to a prompt, and reasoning and calls on their way back."""
