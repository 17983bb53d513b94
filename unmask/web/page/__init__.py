"""The web page. Gradio holds the controls; the script in assets/ draws the runs."""
