"""Class-incremental protocols for the classifier, with its peers."""
