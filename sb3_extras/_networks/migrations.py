from sb3_extras._migrations import policy_arguments

__all__ = ["policy_arguments"]
