from sb3_extras._migrations import after_load

__all__ = ["after_load"]
