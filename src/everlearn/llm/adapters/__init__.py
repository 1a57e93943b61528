"""System 2: a LoRA adapter for each user, trained in the background and swapped in whole."""
