"""What any long job needs: its output folder, its stop signals and its progress display."""
