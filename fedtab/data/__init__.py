"""What sites say about their columns, the schema agreed from that, and rows encoded by it."""
