"""What the assistant knows of English: words, statements and questions. No model is needed."""
