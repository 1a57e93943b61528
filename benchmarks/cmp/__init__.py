"""CMP's training step beside a dense transcription of its equations."""
