"""What a model of one graph gives away of who is linked to whom."""
