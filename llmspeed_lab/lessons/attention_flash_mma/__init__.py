"""23 · Flash attention on tensor cores"""
