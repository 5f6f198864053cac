"""A file for each route. Each translates its protocol to `LanguageModel` and back."""
