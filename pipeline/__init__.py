"""evenshard"""
