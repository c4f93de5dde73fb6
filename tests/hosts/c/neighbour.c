/* A library that the plug-in needs, and finds through $ORIGIN. */
int neighbour_count(void)
{
    static int count;
    return ++count;
}
