"""Micro-kernels: the vector loops. Each is a Python function that writes its code, given a target and a formula.

They are generic in sizes, and they neither allocate nor raise.
"""
