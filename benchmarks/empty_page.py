"""The baseline Streamlit page: one text input and one bar chart."""

import plotly.graph_objects as go
import streamlit as st

words = st.text_input("Sentence", "An empty page").split()
st.plotly_chart(go.Figure(go.Bar(x=words, y=[len(word) for word in words])))
