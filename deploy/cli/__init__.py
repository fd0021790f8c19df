"""The `fedtab` command. Modules here import heavy libraries only inside a command."""
