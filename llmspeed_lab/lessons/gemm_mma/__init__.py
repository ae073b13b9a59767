"""15 · Never leave the tensor cores waiting"""
