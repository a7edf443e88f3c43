from sb3_extras._spaces import ActionFormat

__all__ = ["ActionFormat"]
