"""What each model is: its config, its tokens and how it is read."""
