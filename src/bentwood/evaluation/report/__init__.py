"""An evaluation's figures, tables, plots and page."""
