"""Where each record lives (memory, spill, or its file), and the exchange. It knows no format."""
