"""What each server offered when a person last looked."""
