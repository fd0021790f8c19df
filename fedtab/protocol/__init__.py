"""What passes between the coordinator and a site."""
