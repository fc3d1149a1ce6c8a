"""What the commands share: options, output, signals and exit statuses."""
