"""Model-written examples for the pages' buttons. Each maps widget keys to their text."""

DEFAULT_SENTENCE = (
    "Doctors say that the new drug lowers blood pressure and is safe for most older patients."
)

SENTENCE_LIST = """\
Heavy rain flooded the streets overnight.
The storm brought strong winds and floods.
The bank raised interest rates again.
Investors fear that inflation will push up rates.
She scored twice in the second half.
The striker's late goal won the match."""

HARD_SENTENCES = {
    "Short": {"sentence": "The cat sat on the mat."},
    "Rare words": {"sentence": "The violinist ate mango sorbet beside a glacier in Patagonia."},
    "Long": {
        "sentence": "When the last train had left and the station was finally quiet, the old "
        "porter swept the platform, locked the gates, fed the cat that lived under the stairs and "
        "walked slowly home through the rain."
    },
    "Shuffled": {"sentence": "Water valley the have summer to farmers dry enough the in survive."},
}

SCENARIOS = {
    "1: the last word": {
        "sentence": "The company said it would cut 500 jobs by the end of the ___"
    },
    "2: a word near the end": {
        "sentence": "Police said that the driver was taken to ___ last night."
    },
    "3: the ending": {"sentence": "The president is expected to give a speech on Monday at ..."},
    "Anywhere": {"sentence": "The prime ___ refused to answer questions about the deal."},
    "Two gaps": {"sentence": "The prime ___ will visit the United ___ next week."},
}

# The Walk page defaults to the first entry of each, until the user enters a sentence.
WALKS = {
    "Everyday": {"sentence": "I want to talk to you.", "to": "She did not want to go home."},
    "Same structure": {"sentence": "The dog chased the ball.", "to": "The girl found the key."},
    "News": {
        "sentence": "The company said it would cut jobs this year.",
        "to": "Police say the man was arrested on Monday.",
    },
}

ANALOGIES = {
    "Person": {
        "sentence": "He said he was very happy.",
        "minus": "He said he would come back.",
        "plus": "She said she would come back.",
    },
    "Tense": {
        "sentence": "She walked to the station.",
        "minus": "He walked home.",
        "plus": "He walks home.",
    },
    "Subject": {
        "sentence": "The king spoke to the crowd.",
        "minus": "The man smiled.",
        "plus": "The woman smiled.",
    },
}
