"""What kind of point is this, and what should the user do next?"""
