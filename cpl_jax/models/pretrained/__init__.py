"""Models that others trained, loaded from the Hugging Face hub or from a folder."""
