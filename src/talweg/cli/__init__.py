"""The `talweg` command: arguments in, views of a result out."""
