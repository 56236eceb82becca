"""Networks and their losses, as plain modules on tensors."""
