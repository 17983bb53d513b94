"""Tool calls: declaring the tools, telling the model about them, and reading its calls."""
