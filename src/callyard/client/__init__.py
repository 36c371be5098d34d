"""The plain and async clients, over one core."""
