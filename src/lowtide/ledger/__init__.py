"""What was spent, against what a direct connection would have cost."""
