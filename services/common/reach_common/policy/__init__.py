"""What users configure: policy and agent descriptions."""
