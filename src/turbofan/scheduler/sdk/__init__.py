"""Answers to the requests of the Task SDK's supervisor protocol, a module for each subject."""
