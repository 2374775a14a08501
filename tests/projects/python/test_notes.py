import unittest

import notes


class Notes(unittest.TestCase):
    def test_a_note_is_kept(self):
        number = notes.add(notes.connect(), "first")
        found = notes.connect().run("SELECT text FROM notes WHERE id = :id", id=number)
        self.assertEqual(found, [["first"]])
