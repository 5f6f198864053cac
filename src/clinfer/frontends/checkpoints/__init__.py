"""Readers that turn the files of a language model into typed settings, named weights and a vocabulary."""
