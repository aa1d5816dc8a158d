"""MCS as a label in a table: imitating a logged scheduler, and the study of Tsipi et al. (2024)."""
