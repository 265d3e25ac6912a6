"""What several families share. No rules."""
