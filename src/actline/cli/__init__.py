"""The command line: one thin file a command. Each imports torch only once it runs."""
