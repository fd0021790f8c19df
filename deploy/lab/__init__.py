"""A lab's operator: who belongs to it, and starting and stopping its coordinator."""
