"""What several clients' folders use."""
