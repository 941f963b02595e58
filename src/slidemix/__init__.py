"""slidemix"""
