/* Host and inside a domain: the C part of the subject, built once for each NAME. */
void NAME(unsigned long rounds)
{
    for (volatile unsigned long round = 0; round < rounds;)
        round++; /* counted */
}
