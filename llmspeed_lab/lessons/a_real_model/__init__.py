"""60 · A real model"""
