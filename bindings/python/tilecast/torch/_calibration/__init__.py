"""GPTQ for the converter: chooses 4-bit codes by what a text makes of the model."""
