"""Running a local stack."""
