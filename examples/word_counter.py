"""A request and reply worker. Run any number; each request goes to one of them.

python examples/word_counter.py &
mailbus send counter "one two three" --create --wait
"""

from mailbus import Mailbox

mailbox = Mailbox("counter")
for mail in mailbox.receive(follow=True):
    if mail.envelope.expects_answer:
        mailbox.reply(mail.envelope, str(len(mail.envelope.body.split())))
