"""Prompt design (§3.2.2): adds masks before the attributes that an expression compares."""
