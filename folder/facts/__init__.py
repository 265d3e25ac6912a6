"""What is known of every value before the model runs."""
